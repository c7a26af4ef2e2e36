"""Workers in other processes, healthy or not, and the clients that share them."""
