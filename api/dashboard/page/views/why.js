// Why a service waits: what each voter and each node says, and what would help.

import { call } from '../api.js';
import { h } from '../dom.js';
import { byName, count, counted, sentence } from '../format.js';
import { badge, empty, muted, nodeLink, pageOf, panel, table } from '../widgets.js';

const namedNodes = 4;
// The answer has a verdict on every node, so it is not asked for at each commit.
const maxAge = 3000;

export const whyTab = {
  async load({ namespace, name }, _, signal, previous) {
    if (performance.now() - previous?.at < maxAge) return previous;
    const { nodes = [], ...rest } = await call('Why', { namespace, name }, signal);
    const alike = Map.groupBy(nodes.sort((a, b) => byName(a.node, b.node)), node => JSON.stringify([node.fits, node.reasons]));
    return { ...rest, groups: [...alike.values()].sort((a, b) => b.length - a.length), at: performance.now() };
  },

  render({ voters, groups, summary, remedies }, status, query) {
    const [shown, pager] = pageOf(query, groups, 25), holding = voters?.filter(voter => voter.held_back);
    return [
      !status.waits && !status.reason && panel('', null, empty('fine', 'Nothing waits', 'Below is what each node would say to another task.')),
      remedies && panel('What would help', null, h('ul.remedies', remedies.map(remedy => h('li', remedy)))),
      voters && panel('Voters', h('.chips', voters.map(({ voter, held_back: held }) => badge(held ? 'waiting' : 'yes', `${voter}: ${held ? 'wait' : 'yes'}`))),
        holding.length > 0 && table([
          ['Voter', voter => voter.voter, 'tight'],
          ['Holds back', voter => counted(voter.held_back, 'task'), 'tight'],
          ['Because', voter => voter.reason, 'prose'],
        ], holding, voter => voter.voter)),
      panel('Nodes', muted(sentence(summary ?? '')), groups.length ? table([
        ['Nodes', names],
        ['Another task', ([node]) => badge(node.fits ? 'fits' : 'does not fit'), 'tight'],
        ['Because', ([node]) => node.reasons?.join('; '), 'prose'],
      ], shown, ([node]) => node.node) : empty('nodes', 'The cluster has no nodes'), pager),
    ];
  },
};

function names(nodes) {
  const rest = nodes.length - namedNodes;
  return [nodes.slice(0, namedNodes).map(({ node }, i) => [i > 0 && ', ', nodeLink(node)]), rest > 0 && muted(` and ${count(rest)} more`)];
}
