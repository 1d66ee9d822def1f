from paddle_predictor._utils.arrays import plain_ops as plain_ops
from paddle_predictor.config import PathLike as PathLike
from paddle_predictor.config.adaptor_config import AdaptorConfig as AdaptorConfig
from paddle_predictor.config.controls import AllControls as AllControls
from paddle_predictor.config.controls import Controls as Controls
from paddle_predictor.config.controls import ControlValue as ControlValue
from paddle_predictor.config.training import TrainingConfig as TrainingConfig
from paddle_predictor.config.units import Span as Span
from paddle_predictor.corpus.reader import Corpus as Corpus
from paddle_predictor.corpus.reader import ReadingOptions as ReadingOptions
from paddle_predictor.corpus.reader import read_corpus as read_corpus
from paddle_predictor.corpus.utterance import Utterance as Utterance
from paddle_predictor.corpus.utterance import write_durations as write_durations
from paddle_predictor.dropin.controllers.text_context import Text as Text
from paddle_predictor.dropin.controllers.voice import Voice as Voice
from paddle_predictor.dropin.controllers.voice import control as control
from paddle_predictor.dropin.patching.layer_replacement import patch_paddlespeech as patch_paddlespeech
from paddle_predictor.duration_predictor import DurationPredictor as DurationPredictor
from paddle_predictor.duration_predictor import DurationPredictorLoss as DurationPredictorLoss
from paddle_predictor.export.checkpoint import load_checkpoint as load_checkpoint
from paddle_predictor.export.checkpoint import read_checkpoint as read_checkpoint
from paddle_predictor.export.export_adaptor import export_adaptor as export_adaptor
from paddle_predictor.export.exporter import ExportReport as ExportReport
from paddle_predictor.export.exporter import export_layer as export_layer
from paddle_predictor.export.runtime import ExportedModel as ExportedModel
from paddle_predictor.layer_norm import LayerNorm as LayerNorm
from paddle_predictor.length_regulator import LengthRegulator as LengthRegulator
from paddle_predictor.masked_fill import masked_fill as masked_fill
from paddle_predictor.prosody.adaptor import VarianceAdaptor as VarianceAdaptor
from paddle_predictor.prosody.gaussian.upsampling import GaussianUpsampling as GaussianUpsampling
from paddle_predictor.prosody.results import Losses as Losses
from paddle_predictor.prosody.results import Predictions as Predictions
from paddle_predictor.prosody.results import Prosody as Prosody
from paddle_predictor.prosody.stochastic.predictor import (
    StochasticDurationPredictor as StochasticDurationPredictor,
)
from paddle_predictor.prosody.style.encoders import Posterior as Posterior
from paddle_predictor.prosody.style.encoders import ProsodyVAE as ProsodyVAE
from paddle_predictor.prosody.style.encoders import StyleEncoder as StyleEncoder
from paddle_predictor.prosody.timing.durations import average_by_token as average_by_token
from paddle_predictor.prosody.timing.durations import fit_durations as fit_durations
from paddle_predictor.prosody.timing.durations import frame_to_token as frame_to_token
from paddle_predictor.prosody.timing.durations import scale_durations as scale_durations
from paddle_predictor.prosody.timing.durations import timestamps as timestamps
from paddle_predictor.prosody.variances.embeddings import QuantizedEmbedding as QuantizedEmbedding
from paddle_predictor.prosody.variances.statistics import Statistics as Statistics
from paddle_predictor.synthesis.fastspeech2.controllable import (
    ControllableFastSpeech2 as ControllableFastSpeech2,
)
from paddle_predictor.synthesis.fastspeech2.controllable import Speech as Speech
from paddle_predictor.synthesis.synthesizer import SynthesisResult as SynthesisResult
from paddle_predictor.synthesis.synthesizer import Synthesizer as Synthesizer
from paddle_predictor.text.mark_times import Mark as Mark
from paddle_predictor.text.subtitles import write_subtitles as write_subtitles
from paddle_predictor.text.timestamps import Times as Times
from paddle_predictor.text.timestamps import WrittenSpan as WrittenSpan
from paddle_predictor.training.evaluate import Errors as Errors
from paddle_predictor.training.evaluate import Evaluation as Evaluation
from paddle_predictor.training.evaluate import evaluate as evaluate
from paddle_predictor.training.export import export_model as export_model
from paddle_predictor.training.fit import fit as fit
from paddle_predictor.training.inventory import Inventory as Inventory
from paddle_predictor.training.model import PhoneProsody as PhoneProsody
from paddle_predictor.training.model import ProsodyModel as ProsodyModel
from paddle_predictor.training.plots import write_plot as write_plot
from paddle_predictor.training.predict import predict as predict
from paddle_predictor.training.prediction import PredictedPhone as PredictedPhone
from paddle_predictor.training.prediction import PredictedWord as PredictedWord
from paddle_predictor.training.prediction import Prediction as Prediction
from paddle_predictor.training.storage import load_model as load_model
from paddle_predictor.training.textgrid import write_textgrid as write_textgrid
from paddle_predictor.variance_predictor import VariancePredictor as VariancePredictor

__version__: str
