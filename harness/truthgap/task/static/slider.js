// A slider from 0 to 1 that follows the pointer without a click, and the arrow keys.

const CENTRE = 0.5;
const STEP = 0.01;
const LARGE_STEP = 0.05;
const DIRECTIONS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 };

export class Slider {
  constructor(track, thumb, [low, high]) {
    Object.assign(this, { track, thumb, low, high });
    thumb.ariaValueMin = 100 * low;
    thumb.ariaValueMax = 100 * high;
    this.moveTo(CENTRE);
    thumb.focus();
  }

  unlock(signal) {
    const follow = (event) => {
      const { left, width } = this.track.getBoundingClientRect();
      this.moveTo((event.clientX - left) / width);
    };
    addEventListener("pointermove", follow, { signal });
    addEventListener("pointerdown", follow, { signal });
    addEventListener("keydown", (event) => this.press(event), { signal });
  }

  press(event) {
    const direction = DIRECTIONS[event.key];
    if (!direction) return;
    event.preventDefault();
    this.moveTo(this.value + direction * (event.shiftKey ? LARGE_STEP : STEP));
  }

  moveTo(value) {
    this.value = Number(Math.min(this.high, Math.max(this.low, value)).toFixed(6));
    this.thumb.style.left = `${100 * this.value}%`;
    this.thumb.ariaValueNow = Math.round(100 * this.value);
  }
}
