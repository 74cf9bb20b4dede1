"""The parts of the command line. None imports Keras before it is called."""
