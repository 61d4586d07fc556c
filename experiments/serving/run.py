"""`t2t serve` under 32 clients, beside translating the same lines as a file; and then overloaded.

The clients run on the server's machine. A request is one line. The file's time leaves out starting
and compiling, as the server's does.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np
import psutil

import t2t
from experiments.measuring import T2T
from experiments.real_text import lines_of
from t2t.runtime.console import muted

CLIENTS, ROUNDS, OVERLOAD, OVERLOAD_SECONDS = 32, 3, 10, 60
Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def ask(connection: Connection, line: str) -> tuple[int, str]:
    """By hand, as an HTTP library would take as much of the cores as the server's own HTTP."""
    (reader, writer), body = connection, json.dumps({"q": line, "source": "en", "target": "de"})
    fields = f"Host: t2t\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    writer.write(f"POST /translate HTTP/1.1\r\n{fields}\r\n\r\n{body}".encode())
    head = await reader.readuntil(b"\r\n\r\n")
    answer = json.loads(await reader.readexactly(int(head.split(b"content-length:")[1].split()[0])))
    return int(head.split()[1]), answer.get("translatedText", "")


async def together(port: int, clients: int, lines: list[str]) -> tuple[dict[str, str], list[float]]:
    """Each client sends its next line when it has its last one's answer."""
    answers, latencies = {}, []

    async def client(remaining: Iterator[str]) -> None:
        connection = await asyncio.open_connection("127.0.0.1", port)
        for line in remaining:
            started = time.perf_counter()
            _, answers[line] = await ask(connection, line)
            latencies.append(time.perf_counter() - started)
        connection[1].close()

    await asyncio.gather(*map(client, [iter(lines)] * clients))
    return answers, latencies


async def overload(port: int, server: psutil.Process, rate: float, right: dict[str, str]) -> None:
    """Requests come at a fixed rate, whatever becomes of the earlier ones."""
    outcomes: Counter[str] = Counter()
    idle: list[tuple[float, Connection]] = []

    async def one(line: str) -> None:
        while idle and time.monotonic() - idle[0][0] > 2:  # Before the server hangs up on it.
            idle.pop(0)[1][1].close()
        own = idle.pop()[1] if idle else await asyncio.open_connection("127.0.0.1", port)
        status, text = await ask(own, line)
        idle.append((time.monotonic(), own))
        outcomes[str(status) if status != 200 else "right" if text == right[line] else "other"] += 1

    started, memory = time.monotonic(), []
    async with asyncio.TaskGroup() as requests:
        for number, line in enumerate(islice(cycle(right), int(rate * OVERLOAD_SECONDS))):
            await asyncio.sleep(started + number / rate - time.monotonic())
            requests.create_task(one(line))
            if number % int(rate * 10) == 0:
                memory.append(round(server.memory_info().rss / 1e6))
    memory.append(round(server.memory_info().rss / 1e6))
    seconds = time.monotonic() - started
    print(f"At {rate:.0f} requests a second, done in {seconds:.0f} s: {dict(outcomes)}")
    print(f"The server's memory in MB, every ten seconds: {memory}")


def compare(port: int, model: str, lines: list[str]) -> tuple[float, dict[str, str]]:
    predictor, rounds, latencies = t2t.load(model, target_lang="de"), [], []
    with muted(True):
        right = dict(zip(lines, predictor.translate(lines), strict=True))
        for _ in range(ROUNDS):
            started = time.perf_counter()
            predictor.translate(lines)
            between = time.perf_counter()
            answers, own = asyncio.run(together(port, CLIENTS, lines))
            rounds.append([between - started, time.perf_counter() - between])
            latencies += own
    speeds = len(lines) / np.array(rounds)
    (file, served), shares = np.median(speeds, axis=0), np.sort(speeds[:, 1] / speeds[:, 0])
    print(f"Lines a second: {file:.1f} as a file, {served:.1f} served. Shares: {shares.round(2)}")
    print(f"The file's translation: {sum(answers[x] == right[x] for x in lines)} of {len(lines)}")
    for count, own in (CLIENTS, latencies), (1, asyncio.run(together(port, 1, lines[:100]))[1]):
        median, worst = 1e3 * np.percentile(own, [50, 99])
        print(f"Clients: {count}. Median {median:,.0f} ms, 99th percentile {worst:,.0f} ms")
    return served, right


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="google-t5/t5-small")
    parser.add_argument("--text", default="newstest/newstest2014.en-de.en", help="In T2T_DATA.")
    parser.add_argument("--every", type=int, default=10, help="Take every n-th line.")
    parser.add_argument("--no-overload", action="store_true")
    options = parser.parse_args()
    command = [sys.executable, *T2T, "serve", options.model, "--to", "de", "--port", "0"]
    begun, server = time.monotonic(), psutil.Popen(command, stderr=subprocess.PIPE, text=True)
    try:
        ready = next(line for line in server.stderr if line.startswith("Ready"))
        used = f"{sum(server.cpu_times()[:2]):.1f} CPU s, {server.memory_info().rss / 1e6:,.0f} MB"
        print(f"Ready after {time.monotonic() - begun:.1f} s: {used}")
        port = int(ready.split(":")[2].split(".")[0])
        capacity, right = compare(port, options.model, lines_of(options.text)[:: options.every])
        if not options.no_overload:
            asyncio.run(overload(port, server, OVERLOAD * capacity, right))
    finally:
        server.terminate()
