"""The networks that can be built, by name. Importing this does not import torch."""

ARCHITECTURES = {
    "joint": "sar_edges.models.joint:Joint",
    "compact": "sar_edges.models.compact:Compact",
    "msmsfnet": "sar_edges.models.msmsfnet:Msmsfnet",
    "msmsfnet-bdcn": "sar_edges.models.msmsfnet:MsmsfnetBdcn",
    "hed": "sar_edges.models.hed:Hed",
    "rcf": "sar_edges.models.rcf:Rcf",
    "bdcn": "sar_edges.models.bdcn:Bdcn",
    "cats": "sar_edges.models.cats:Cats",
    "dexined": "sar_edges.models.dexined:DexiNed",
    "ban": "sar_edges.models.ban:Ban",
    "edter": "sar_edges.models.edter:Edter",
}

# Networks that pre-train a trunk, and find no edges themselves.
CLASSIFIERS = {"msmsfnet-classifier": "sar_edges.models.msmsfnet:MsmsfnetClassifier"}
