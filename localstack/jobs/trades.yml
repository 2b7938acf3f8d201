extends: ../../jobs/trades.yml
