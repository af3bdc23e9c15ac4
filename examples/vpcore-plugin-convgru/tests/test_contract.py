from vpcore.signals import features
from vpcore.testing import check_node
from vpcore_plugin_convgru.predictor import ConvGRU


def test_it_keeps_the_contract():
    check_node(ConvGRU, features(4, 6, 8), latent=features(2, 6, 8))
