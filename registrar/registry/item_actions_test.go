package registry

import "testing"

func TestAChangeOfItemsIsCreditedToWhoeverMadeIt(t *testing.T) {
	f := newFixture(t)
	f.apply("s", `itemised: true`, ``, "a")
	f.do(`act {applied_by: "ann" actions {name: "s" verb: VERB_ADD_ITEMS items: "b"}}`)
	equal(t, "after an addition", f.service("s").AppliedBy, "ann")
	f.do(`act {applied_by: "bob" actions {name: "s" verb: VERB_REMOVE_ITEMS items: "a"}}`)
	equal(t, "after a removal", f.service("s").AppliedBy, "bob")
}
