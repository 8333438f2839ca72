"""A GTP engine that passes, and from its second game on misbehaves as its argument says."""

import sys
import time

manner, games = sys.argv[1], 0
print("A banner, which is not GTP.\n", flush=True)
for line in sys.stdin:
    command, *arguments = line.split()
    games += command == "clear_board"
    reply = {"genmove": "pass", "name": "fake]", "final_status_list": "C3"}.get(command, "")
    if command == "known_command":
        reply = str(manner == "judge" and arguments == ["final_status_list"]).lower()
    if command == "genmove" and games > 1:
        if manner == "hang":
            time.sleep(3600)
        if manner == "die":
            sys.exit("out of stones")
        reply = {"illegal": "C3", "nonsense": "hello", "resign": "resign"}.get(manner, reply)
    print("? no" if manner == "refuse" and games > 1 else f"= {reply}", end="\r\n\r\n", flush=True)
    if command == "quit":
        break
