"""Every target, by name."""

from fuzzing.targets import files, hardware, kubernetes, typed

TARGETS = {
    target.name: target
    for module in (hardware, kubernetes, files, typed)
    for target in module.TARGETS
}
