# mine
head:
  serviceType: NodePort
