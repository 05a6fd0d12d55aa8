enabled: true
backend: csv # Lightning's CSVLogger, in csv/ in each seed's directory
