"""Write a tensor operation in index notation; polyevo compiles it and evolves its schedule."""
