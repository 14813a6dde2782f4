"""A real Jupyter kernel in a child of the fork server, so that it need not import the model stack."""

import os
from pathlib import Path

from support.processes import PATIENCE, child


def printed_in_a_kernel(cell):
    from jupyter_client import BlockingKernelClient

    client, printed = BlockingKernelClient(connection_file=str(Path("kernel.json").resolve())), []
    client.write_connection_file()

    def keep(message):
        printed.append(message["content"].get("text", ""))

    with child(_kernel, client.connection_file):
        client.start_channels(hb=False)
        try:
            client.wait_for_ready(PATIENCE)
            reply = client.execute_interactive(cell, output_hook=keep, timeout=PATIENCE)["content"]
        finally:
            client.stop_channels()
    assert reply["status"] == "ok", reply
    return "".join(printed)


def _kernel(connection_file):
    from ipykernel.kernelapp import launch_new_instance

    os.chdir(folder := Path(connection_file).parent)
    os.environ["IPYTHONDIR"] = str(folder)
    launch_new_instance(["-f", connection_file])
