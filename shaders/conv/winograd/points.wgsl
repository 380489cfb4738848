// The points are 0, ±NEAR, ±FAR and infinity. The usual ±1 and ±2 would double the rounding error
// in two dimensions, and triple it in three.
const NEAR = 0.75;
const FAR = 1.5;
const NEAR_2 = NEAR * NEAR;
const FAR_2 = FAR * FAR;
