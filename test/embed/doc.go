// Package embed tests Troupe as a host would use it, through its exported packages.
package embed
