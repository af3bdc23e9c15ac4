"""Metrics. Each name fixes one convention."""

from vpcore import hookimpl


@hookimpl
def vpcore_metrics() -> dict[str, str]:
    """For frames, fields, keypoints, masks and poses."""
    return {
        "mse": "vpcore_metrics.errors:Mse",
        "rmse": "vpcore_metrics.errors:Rmse",
        "rmse_pooled": "vpcore_metrics.errors:RmsePooled",
        "bias": "vpcore_metrics.errors:Bias",
        "mass": "vpcore_metrics.errors:Mass",
        "mae": "vpcore_metrics.errors:Mae",
        "mse_sum": "vpcore_metrics.errors:MseSum",
        "mae_sum": "vpcore_metrics.errors:MaeSum",
        "mse_blurred": "vpcore_metrics.errors:MseBlurred",
        "contrast_error": "vpcore_metrics.contrast:ContrastError",
        "psnr": "vpcore_metrics.errors:Psnr",
        "ssim": "vpcore_metrics.ssim:Ssim",
        "ssim_vpsuite": "vpcore_metrics.ssim:SsimVpsuite",
        "lpips": "vpcore_metrics.perceptual:Lpips",
        "lpips_vgg": "vpcore_metrics.perceptual:LpipsVgg",
        "lpips_vpsuite": "vpcore_metrics.perceptual:LpipsVpsuite",
        "frechet_resnet18": "vpcore_metrics.frechet:FrechetResnet18",
        "csi": "vpcore_metrics.thresholds:Csi",
        "pod": "vpcore_metrics.thresholds:Pod",
        "far": "vpcore_metrics.thresholds:Far",
        "fss": "vpcore_metrics.thresholds:Fss",
        "brier": "vpcore_metrics.thresholds:Brier",
        "spread_skill": "vpcore_metrics.spread:SpreadSkill",
        "crps": "vpcore_metrics.spread:Crps",
        "energy": "vpcore_metrics.spread:Energy",
        "diversity": "vpcore_metrics.spread:Diversity",
        "mpjpe": "vpcore_metrics.joints:Mpjpe",
        "position_error": "vpcore_metrics.joints:PositionError",
        "pck": "vpcore_metrics.joints:Pck",
        "pdj": "vpcore_metrics.joints:Pdj",
        "ap": "vpcore_metrics.joints:AveragePrecision",
        "ar": "vpcore_metrics.joints:AverageRecall",
        "accuracy": "vpcore_metrics.masks:Accuracy",
        "class_accuracy": "vpcore_metrics.masks:ClassAccuracy",
        "iou": "vpcore_metrics.masks:Iou",
    }


@hookimpl
def vpcore_replayable() -> bool:
    """These parts can train in a CUDA graph."""
    return True
