from .api.cache import cache as cache
from .api.compare import compare as compare
from .api.demo import demo as demo
from .api.evaluate import evaluate as evaluate
from .api.export import export as export
from .api.fit import fit as fit
from .api.inspect import inspect as inspect
from .api.load import load as load
from .api.models import models as models
from .api.predict import predict as predict
from .api.preview import preview as preview
from .api.recipes import recipes as recipes
from .api.serve import serve as serve
from .api.tune import tune as tune
from .errors import InputError as InputError
from .errors import RegraftError as RegraftError
from .exporting.exporter import Export as Export
from .inference.predictor import Prediction as Prediction
from .inference.predictor import Predictor as Predictor
from .recipe.schema import Recipe as Recipe
from .report.checkup import Checkup as Checkup
from .report.comparison import Comparison as Comparison
from .runs.run import Run as Run
from .runs.tuning import Tuning as Tuning
from .scoring.metrics import Metrics as Metrics

__version__: str
