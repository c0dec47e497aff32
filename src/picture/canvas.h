/* Drawing in a fixed palette. Whatever falls outside the canvas is dropped. */
#ifndef PICTURE_CANVAS_H
#define PICTURE_CANVAS_H

#include "base/text.h"

/* The room that one character takes. */
#define TEXT_WIDTH 12
#define TEXT_HEIGHT 18

/* The heat map's ramp has this many steps on each side of its middle. */
#define RAMP_STEPS 100
#define LINE_SHADES 16

enum ink {
    INK_PAPER,
    /* Shades from the paper to the full colour of a plotted line. */
    INK_LINE = INK_PAPER + LINE_SHADES,
    INK_TEXT,
    INK_FAINT,
    INK_GRID,
    INK_NAN,
    INK_INF,
    /* The middle of the ramp, which is blue below this and red above. */
    INK_ZERO = INK_INF + 1 + RAMP_STEPS,
};

struct box {
    int x, y, width, height;
};

struct canvas {
    int width, height;
    uint8_t *pixels;
};

/* Starts as paper. */
int canvas_init(struct canvas *canvas, int width, int height);

/* Adds the canvas to `png` as a file, and frees it. */
int canvas_finish(struct canvas *canvas, struct text *png);

void canvas_fill(struct canvas *canvas, struct box box, int ink);

/* Draws around the box, from `gap` pixels outside it. */
void canvas_frame(struct canvas *canvas, struct box box, int gap, int thickness, int ink);

/* A smooth line in INK_LINE with round ends. It covers only the paper, the grid and its own ink. */
void canvas_line(struct canvas *canvas, double x0, double y0, double x1, double y1, double radius);

enum anchor {
    ANCHOR_LEFT,
    ANCHOR_CENTRE,
    ANCHOR_RIGHT,
};

/* Writes one line, whose middle is at the height `y`. Returns where it ends. */
int canvas_text(struct canvas *canvas, int x, int y, enum anchor anchor, int ink, const char *text);

#endif
