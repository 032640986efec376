package main

import "testing"

func TestASearchThatWouldRunLessThanAskedIsRefused(t *testing.T) {
	if err := check(1, 1, nil); err != nil {
		t.Error(err)
	}
	for name, err := range map[string]error{
		"no seeds": check(0, 10, nil), "no failures": check(20, 0, nil), "an argument": check(1, 10, []string{"7"}),
	} {
		if err == nil {
			t.Errorf("a search with %s was accepted", name)
		}
	}
}
