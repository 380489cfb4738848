"""The trainers that are known to build the network which their plans describe."""

# The trainers of nnU-Net 2.8.1, without the prefix "nnUNetTrainer". Architecture handles BN's norm.
_OWN = (
    *("", "BN", "NoDeepSupervision", "_warmup", "CosAnneal"),
    *("Benchmark_5epochs", "Benchmark_5epochs_noDataLoading"),
    *("DA5", "DA5ord0", "DA5Segord0", "DA5_10epochs", "NoDA", "_noDummy2DDA"),
    *("_DASegOrd0", "_DASegOrd0_NoMirroring", "NoMirroring"),
    *(f"_onlyMirror01{end}" for end in ("", "_1500ep", "_DASegOrd0", "_DA5")),
    *(f"{name}{rate}" for name in ("Adam", "VanillaAdam", "Adan") for rate in ("", "1en3", "3en4")),
    *("Adan1en1", "AdanCosAnneal", "_1epoch"),
    *(f"_{n}epochs" for n in (5, 10, 20, 50, 100, 250, 500, 750, 2000, 4000, 8000)),
    *(f"_{n}epochs_NoMirroring" for n in (250, 2000, 4000, 8000)),
    *("DiceLoss", "DiceCELoss_noSmooth", "CELoss", "CELoss_5epochs"),
    *("Topk10Loss", "Topk10LossLS01", "DiceTopK10Loss"),
    *(f"_probabilisticOversampling{end}" for end in ("", "_033", "_010")),
)
_TOTALSEGMENTATOR = (
    "_MOSAIC_1k_QuarterLR_NoMirroring",
    "DiceTopK10Loss_2000epochs",
    "SkeletonRecall",
)
KNOWN = {"nnUNet_Trainer_BS8", *(f"nnUNetTrainer{end}" for end in (*_OWN, *_TOTALSEGMENTATOR))}
# The prefix of the trainers with which nnU-Net fine-tunes a pretrained network.
FINE_TUNING = "PretrainedTrainer"


def is_known(trainer: str) -> bool:
    """Return whether a trainer of this name is known to leave the network alone."""
    return trainer in KNOWN or trainer.startswith(FINE_TUNING)
