"""Devices and hosts: the mesh, sharding, several processes as one program, memory and speed."""
