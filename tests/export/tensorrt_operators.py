"""The data types that TensorRT 10.15 supports for the ONNX operators in the exported graphs.

The source is the table in `docs/operators.md` of github.com/onnx/onnx-tensorrt, without the reduced-precision
float types. When a graph needs a new operator, add it from that table.
"""

FLOAT_TYPES = {"FLOAT"}
NUMERIC_TYPES = {"FLOAT", "INT32", "INT64"}
ALL_TYPES = {"FLOAT", "INT32", "INT64", "BOOL"}

_OPERATOR_GROUPS = [
    ({"BOOL"}, "And Not Or Xor"),
    (FLOAT_TYPES, "BatchNormalization Ceil Clip Conv CumSum Erf Exp Floor Gemm GRU LayerNormalization Log"),
    (FLOAT_TYPES, "LogSoftmax LSTM MatMul RandomNormal RandomNormalLike Reciprocal Round Sigmoid Softmax"),
    (FLOAT_TYPES, "Softplus Sqrt Tanh"),
    (NUMERIC_TYPES, "Abs Add ArgMax Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Neg"),
    (NUMERIC_TYPES, "Pad Pow ReduceMax ReduceMean ReduceMin ReduceSum Relu Sub Sum"),
    (ALL_TYPES, "Cast Concat Expand Flatten Gather GatherElements GatherND Identity Reshape Slice Split"),
    (ALL_TYPES, "Squeeze Tile Transpose Unsqueeze Where"),
]
SUPPORTED_TYPES = {operator: types for types, operators in _OPERATOR_GROUPS for operator in operators.split()}
