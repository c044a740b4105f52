"""Changes a text file from a shell, and a database from Python."""

import sqlite3
import subprocess
from pathlib import Path

import agentdb

Path("notes.txt").write_text("opened\n")
stock = sqlite3.connect("stock.db")
stock.executescript("PRAGMA page_size = 512; CREATE TABLE sold (n)")


@agentdb.tool
def sell(n):
    with stock:
        stock.execute("INSERT INTO sold VALUES (?)", [n])
    subprocess.run(f"echo sold {n} >> notes.txt", shell=True)


for n in (1, 2):
    sell(n)
print(Path("notes.txt").read_text(), stock.execute("SELECT n FROM sold").fetchall())
