"""A user's program around `t2t.load`: python python_command.py FOLDER BEAM < source > target"""

import sys

import t2t

folder, beam = sys.argv[1:]
lines = [line.strip() for line in sys.stdin]
print(*t2t.load(folder).translate(lines, beam=int(beam), alpha=0), sep="\n")
