// In millimetres. Mesh it with: gmsh -3 -bin fin.geo
SetFactory("OpenCASCADE");
For i In {0:2}
  Ellipse(i + 1) = {3 * i^2, 0, 25 * i, 15 - 2 * i, 6 - i};
  Rotate {{0, 0, 1}, {3 * i^2, 0, 0}, i * Pi / 12} {Curve{i + 1};}
  Curve Loop(i + 1) = {i + 1};
EndFor
ThruSections(1) = {1:3};
Physical Volume("fin") = {1};
Physical Surface("root") = Surface In BoundingBox{-20, -20, -1, 20, 20, 1};
Mesh.MeshSizeMax = 3;
