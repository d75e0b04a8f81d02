"""Stand-ins for what surrounds the node code: Linux, systemd, llama-server, HAProxy and the origins."""
