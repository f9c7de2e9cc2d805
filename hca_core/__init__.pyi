from .api import predict as predict
from .api import saliency as saliency
from .cca import cuboid_automaton as cuboid_automaton
from .sca import single_layer_automaton as single_layer_automaton
from .settings import SettingsError as SettingsError
from .weights import WeightsError as WeightsError
