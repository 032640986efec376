module github.com/troupe/troupe/tools/dist

go 1.26.0

require github.com/troupe/troupe v0.0.0

replace github.com/troupe/troupe => ../..
