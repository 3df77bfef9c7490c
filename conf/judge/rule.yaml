kind: rule
