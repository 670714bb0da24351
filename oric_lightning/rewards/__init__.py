"""What offloading one image adds to mAP: ORIC, ORI and MORIC."""
