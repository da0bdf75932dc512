"""Ask an installed graphexec's server for a prediction. `.ci/install` runs this outside the checkout."""

import json
import socket
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

with socket.create_server(("127.0.0.1", 0)) as unused:
    port = unused.getsockname()[1]

command = [Path(sys.executable).with_name("graphexec"), "serve", "examples/fraud_model", "--model_name=fraud"]
with subprocess.Popen([*command, "--port=0", f"--rest_api_port={port}"], stdout=subprocess.PIPE) as server:
    try:
        assert server.stdout.readline().startswith(b"REST"), "the server did not start"
        connection = HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("POST", "/v1/models/fraud:predict", json.dumps({"instances": [[0, 0, 0]]}))
        print(answer := json.load(connection.getresponse()))
        assert answer == {"predictions": [[0.5]]}
    finally:
        server.terminate()
