# AWS's own reader and writer of KPL aggregates.
npm install --prefix . --ignore-scripts --no-audit --no-fund --loglevel=error aws-kinesis-agg@4.2.8
