# Two Kinesis servers and a DynamoDB. None needs its native add-ons: data stays in memory.
npm install --prefix . --ignore-scripts --no-audit --no-fund --loglevel=error \
  kinesalite@3.3.3 kinesis-local@0.6.2 dynalite@4.0.0
