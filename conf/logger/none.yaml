enabled: false
