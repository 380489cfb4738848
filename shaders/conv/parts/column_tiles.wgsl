// How tiles share out the columns of the packed weights, in quads. A tile lies within one group.

const TILE_QUADS = {{ tile.columns // 4 }}u;
const GROUP_TILES = PACKED_QUADS / TILE_QUADS;
const COLUMN_TILES = GROUPS * GROUP_TILES;
const TERM_STRIDE = GROUPS * PACKED_QUADS;
