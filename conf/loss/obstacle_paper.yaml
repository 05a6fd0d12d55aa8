pde: 1
obstacle: 20
complementarity: 1
