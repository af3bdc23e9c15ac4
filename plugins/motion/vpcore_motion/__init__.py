"""Motion capture: BVH in and out, models whose bones stay whole, and the field's scores."""

from pathlib import Path

from vpcore import hookimpl


@hookimpl
def vpcore_readers() -> dict[str, str]:
    """By file format."""
    return {"bvh": "vpcore_motion.bvh:Bvh"}


@hookimpl
def vpcore_writers() -> dict[str, str]:
    """By file format."""
    return {"bvh": "vpcore_motion.bvh_writer:BvhWriter"}


@hookimpl
def vpcore_encoders() -> dict[str, str]:
    """For skeletons."""
    return {"skeleton_tokens": "vpcore_motion.encoder:SkeletonEncoder"}


@hookimpl
def vpcore_predictors() -> dict[str, str]:
    """For poses and skeletons."""
    return {
        "mlp": "vpcore_motion.mlp:MLP",
        "motion_ensemble": "vpcore_motion.ensemble:MotionEnsemble",
    }


@hookimpl
def vpcore_heads() -> dict[str, str]:
    """For a skeleton, and for its pose and its root."""
    return {
        "skeleton": "vpcore_motion.heads:SkeletonHead",
        "rigid_pose": "vpcore_motion.heads:RigidPoseHead",
        "root": "vpcore_motion.heads:RootHead",
    }


@hookimpl
def vpcore_metrics() -> dict[str, str]:
    """For poses, paths and skeletons."""
    return {
        "ade": "vpcore_motion.metrics:Ade",
        "fde": "vpcore_motion.metrics:Fde",
        "apd": "vpcore_motion.metrics:Apd",
        "root_error": "vpcore_motion.metrics:RootError",
        "bone_stretch": "vpcore_motion.metrics:BoneStretch",
        "speed_ratio": "vpcore_motion.metrics:SpeedRatio",
        "foot_sliding": "vpcore_motion.metrics:FootSliding",
        "foot_sliding_ratio": "vpcore_motion.metrics:FootSlidingRatio",
        "skeleton_energy": "vpcore_motion.energy:SkeletonEnergy",
    }


@hookimpl
def vpcore_baselines() -> dict[str, str]:
    """For poses, paths and skeletons."""
    return {"constant_velocity": "vpcore_motion.baseline:ConstantVelocity"}


@hookimpl
def vpcore_presets() -> Path:
    """What `vpcore init` starts from for motion."""
    return Path(__file__).with_name("presets")


@hookimpl
def vpcore_replayable() -> bool:
    """These parts can train in a CUDA graph."""
    return True
