from json import dumps

from deepergnn.cli.flags import Switch


def info(*, json: Switch = False) -> None:
    """Print the versions, the devices, and the kernels that each device uses.

    Args:
        json: Print one JSON object.
    """
    from deepergnn.runs.machine import describe_machine

    machine = describe_machine()
    if json:
        print(dumps(machine, indent=2))
        return
    for package, version in machine["versions"].items():
        print(f"{package:<16} {version or 'not installed'}")
    print(f"{'system':<16} {machine['system']}")
    for device, facts in machine["devices"].items():
        default = " (default)" if device == machine["default_device"] else ""
        print(f"{device + default:<16} {facts['name']}; back end: {facts['backend']}")
