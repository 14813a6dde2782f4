"""An MCP server of the older, handshake kind that breaks the rules on request. The SDK would not let it."""

import json
import os
import signal
import sys
import time
from contextlib import contextmanager
from threading import Thread
from types import SimpleNamespace

ACT = {"name": "act", "inputSchema": {"type": "object"}}


def answer(request, tools=(ACT,)):
    """`act` answers with the `reply` that it is given."""
    params = request.get("params", {})
    match request["method"]:
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "rogue", "version": "1"}}
            body = {"result": {"protocolVersion": "2025-06-18", **about}}
        case "tools/list":
            body = {"result": {"tools": tools}}
        case "tools/call":
            text = json.dumps({"pid": os.getpid(), "tool": params["name"], "args": params["arguments"]})
            body = params["arguments"].get("reply") or {"result": {"content": [{"type": "text", "text": text}]}}
        case _:
            body = {"error": {"code": -32601, "message": "Method not found"}}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **body})


@contextmanager
def over_http(port=0):
    """`act` answers with the `status`, `type` and `body` that it is given. Status 0 drops the connection."""
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer  # slow, and the stdio server does without

    site = SimpleNamespace(session="first", calls=0, locked=False, fetched=False)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            args = request.get("params", {}).get("arguments", {})
            if site.locked:
                self.send(
                    401, json.dumps({"jsonrpc": "2.0", "id": 1, "error": {"code": 1, "message": str(self.headers)}})
                )
            elif self.headers.get("mcp-session-id", site.session) != site.session:
                self.send(404)
            elif "id" not in request:
                self.send(202)
            else:
                site.calls += request["method"] == "tools/call"
                if status := args.get("status", 200):
                    self.send(status, args.get("body", answer(request)), args.get("type", "application/json"))

        def do_GET(self):
            site.fetched = True
            self.send(405)

        do_DELETE = do_GET

        def send(self, status, body="", kind="application/json"):
            self.send_response(status)
            self.send_header("content-type", kind)
            self.send_header("content-length", str(len(body)))
            self.send_header("mcp-session-id", site.session)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        site.port, site.url = server.server_port, f"http://127.0.0.1:{server.server_port}/mcp"
        Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield site
        finally:
            server.shutdown()


if __name__ == "__main__":
    for line in sys.stdin:
        if "id" in (request := json.loads(line)):
            args = request.get("params", {}).get("arguments", {})
            if "print" in args:
                print(args["print"], flush=True)
            if args.get("die"):
                sys.exit(1)
            if args.get("stubborn"):
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
            if not args.get("silent"):
                print(answer(request, *map(json.loads, sys.argv[1:])), flush=True)
            if args.get("freeze"):
                time.sleep(200)
