// Line drawings on a grid of 20.

import { h } from './dom.js';

const ring = 'M10 3a7 7 0 1 0 0 14a7 7 0 0 0 0-14';

const paths = {
  overview: 'M3 3h6v8H3zM12 3h5v4h-5zM12 10h5v7h-5zM3 14h6v3H3z',
  services: 'M10 3l7 3.5-7 3.5-7-3.5zM3 10l7 3.5 7-3.5M3 13.5l7 3.5 7-3.5',
  nodes: 'M3 4h14v5H3zM3 11h14v5H3zM6 6.5h.1M6 13.5h.1',
  pools: `${ring}M10 3v7l5 5M10 10H3`,
  events: 'M2 10h3.5L8 4l4 12 2.5-6H18',
  actors: 'M8 3h4v4H8zM3 13h4v4H3zM13 13h4v4h-4zM10 7v3M5 13v-3h10v3',
  theme: `${ring}M10 3v14M10 7l3-3M10 11l5.5-5.5M10 15l7-6.5`,
  keys: 'M2 5h16v10H2zM5.5 8.5h.1M8.5 8.5h.1M11.5 8.5h.1M14.5 8.5h.1M7 12h6',
  leave: 'M8 3H4v14h4M8 10h9M14 7l3 3-3 3',
  fine: `${ring}M7 10.2l2 2 4-4.4`,
  alert: 'M10 3l8 14H2zM10 8.5v3.5M10 14.5v.1',
  search: 'M9 3.5a5.5 5.5 0 1 0 0 11a5.5 5.5 0 0 0 0-11M13 13l4 4',
  chevron: 'M8 5l5 5-5 5',
};

export const icon = name => h('svg.icon', { viewBox: '0 0 20 20', 'aria-hidden': true }, h('path', { d: paths[name] }));
