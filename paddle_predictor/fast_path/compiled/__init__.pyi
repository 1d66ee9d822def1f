from paddle_predictor.fast_path.compiled.inference import run_inference as run_inference
from paddle_predictor.fast_path.compiled.lstm import LstmPass as LstmPass
from paddle_predictor.fast_path.compiled.network import choose_layout as choose_layout
from paddle_predictor.fast_path.compiled.training import TrainingPass as TrainingPass
