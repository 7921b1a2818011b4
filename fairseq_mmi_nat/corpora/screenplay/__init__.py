"""The reader of film scripts: lines become speeches and action, and speeches become turns."""
