module github.com/troupe/troupe/test/sim/bank

go 1.26.0
