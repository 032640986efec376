package lab

import "testing"

func TestGaugeRefusesSteadyGrowth(t *testing.T) {
	for _, test := range []struct {
		slack, earlier, later float64
		level                 bool
	}{
		{0, 110, 116, true},
		{0, 110, 80, true},
		// From 100, a tenth of that each minute, at the sixth minute and the tenth.
		{0, 160, 200, false},
		{8, 20, 28, true},
		{8, 20, 29, false},
	} {
		if err := (Gauge{Slack: test.slack}).Check(test.earlier, test.later); (err == nil) != test.level {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}

func TestSawtoothIsJudgedByItsFloor(t *testing.T) {
	between := []float64{138, 138, 138}
	for _, test := range []struct {
		sawtooth bool
		later    []float64
		level    bool
	}{
		{true, []float64{138, 199, 138}, true},
		{true, []float64{199, 199, 260}, false},
		{false, []float64{138, 199, 138}, false},
	} {
		if err := (Gauge{Sawtooth: test.sawtooth}).judge(between, test.later); (err == nil) != test.level {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}
