-- Run in both schemas in mid-feed, so that these queries must skip what their shared state has from before.
CREATE ACTIVE TABLE each.latecomer APPEND AS SELECT symbol, sum(volume), window_end()
    FROM each.trades < VISIBLE '60 s' ADVANCE '20 s' > GROUP BY symbol;
CREATE ACTIVE TABLE each.late_lane APPEND AS SELECT symbol, sum(volume), window_end()
    FROM each.trades < VISIBLE '60 s' ADVANCE '10 s' > WHERE price < 50 GROUP BY symbol;
CREATE OR REPLACE ACTIVE TABLE each.by_sector APPEND AS SELECT sector, sum(volume), window_end()
    FROM each.trades < VISIBLE '30 s' ADVANCE '10 s' > JOIN members USING (symbol) WHERE sector < 2 GROUP BY sector;

-- The rows that are already in windows lack this column.
ALTER STREAM each.trades ADD COLUMN venue text DEFAULT 'main';
CREATE ACTIVE TABLE each.by_venue APPEND AS SELECT venue, median(volume), window_end()
    FROM each.trades < VISIBLE '40 s' ADVANCE '10 s' > GROUP BY venue;
