from paddle_predictor.dropin.patching.layers import DurationPredictor as DurationPredictor
from paddle_predictor.dropin.patching.layers import VariancePredictor as VariancePredictor
from paddle_predictor.duration_predictor import DurationPredictorLoss as DurationPredictorLoss
from paddle_predictor.length_regulator import LengthRegulator as LengthRegulator
from paddle_predictor.masked_fill import masked_fill as masked_fill
from paddle_predictor.prosody.gaussian.upsampling import GaussianUpsampling as GaussianUpsampling
from paddle_predictor.prosody.stochastic.predictor import (
    StochasticDurationPredictor as StochasticDurationPredictor,
)
