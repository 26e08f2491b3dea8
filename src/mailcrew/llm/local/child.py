"""The child process that holds the model: llama.cpp's server, on loopback.

It reads its settings as one line of stdin, so that the key shows in no process list, and prints its
address when it is ready. It ends when stdin closes, which is what any death of its parent does.
"""

import json
import os
import sys
import threading


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    orphaned = threading.Thread(target=_end_with_parent, daemon=True)
    orphaned.start()
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # send llama.cpp's output to the log

    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = settings["path"]
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [settings["key"]]
    params.ui = False
    params.offline = True
    params.warmup = False
    params.verbosity = 1  # errors only
    params.n_ctx = settings["window"]
    params.n_parallel = 1
    # Progress is reported, and a cancelled request noticed, only between batches.
    params.n_batch = params.n_ubatch = 64
    # Holds a conversation's cache while a question with another prompt is answered.
    params.cache_ram_mib = 1024
    # At a CPU's few tokens a second, reasoning would take minutes a turn.
    params.enable_reasoning = 0
    for pool in params.cpuparams, params.cpuparams_batch:
        pool.n_threads = settings["threads"]
    server = xllamacpp.Server(params)
    print(server.listening_address, file=answer, flush=True)
    orphaned.join()


def _end_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    main()
