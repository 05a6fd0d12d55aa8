enabled: true
backend: tensorboard # Lightning's TensorBoardLogger, in tensorboard/ in each seed's directory
