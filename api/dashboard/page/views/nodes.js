// All the nodes: the map, and a list with the unwell and then the fullest first.

import { count, counted } from '../format.js';
import { badge, choice, empty, filter, gauge, heading, nodeLink, pageOf, panel, table, wanted } from '../widgets.js';
import { loadNodeMap, measures, nodeMap, noNodes, scale } from './nodemap.js';

const measureOf = query => (measures.find(([name]) => name === query.get('by')) ?? measures[0])[0];

export const nodes = {
  title: () => 'Nodes',

  async load({ query }, signal) {
    const all = await loadNodeMap(query.get('group') ?? '', signal), measure = measureOf(query), text = wanted(query);
    const matching = all.nodes.filter(node => `${node.name} ${node.state} ${node.group}`.toLowerCase().includes(text));
    const ranked = matching.toSorted((a, b) => (a.state === 'ready') - (b.state === 'ready') || (b[measure] ?? 0) - (a[measure] ?? 0));
    return { total: all.nodes.length, map: { ...all, nodes: matching }, measure, ranked };
  },

  render({ total, map, measure, ranked }, { query }) {
    const [rows, pager] = pageOf(query, ranked, 25);
    return [
      heading('Nodes', `${ranked.length < total ? `${count(ranked.length)} of ` : ''}${counted(total, 'node')}, by what their tasks have reserved.`,
        filter(query, 'q', 'Filter by name or state'), choice(query, 'by', 'Shade by', measures),
        choice(query, 'group', 'Group by', [['', 'No groups'], ...map.labels.map(label => [label, `By ${label}`])])),
      rows.length === 0 ? panel('', null, total ? empty('search', 'No node matches', 'Try another name or state.') : noNodes()) : [
        panel('Map', scale(), nodeMap(map, measure, 36)),
        panel('Fullest first', null, table([
          ['Name', node => nodeLink(node.name)],
          ['State', node => badge(node.state)],
          ['Tasks', node => count(node.tasks), 'figure'],
          ['CPU', node => gauge(node.cpu)],
          ['Memory', node => gauge(node.memory), 'extra'],
          rows.some(node => node.devices !== undefined) && ['Devices', node => node.devices !== undefined && gauge(node.devices), 'extra'],
        ], rows, node => node.name), pager),
      ],
    ];
  },
};
