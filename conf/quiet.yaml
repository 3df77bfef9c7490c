# A command writes only what it names: no Hydra folder, no log file.
hydra:
  output_subdir: null
  run:
    dir: .
  job_logging:
    formatters:
      simple: {format: '%(levelname)s: %(message)s'}
    handlers:
      file: {class: logging.FileHandler, delay: true}
    root:
      level: WARNING
      handlers: [console]
