kind: scripted
