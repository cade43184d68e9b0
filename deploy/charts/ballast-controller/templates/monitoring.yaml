{{ include "ballast.monitoring" . }}
