[ "$GEAR" = low ] || { echo "no gear"; exit 3; }
