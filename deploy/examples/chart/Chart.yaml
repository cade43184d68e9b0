apiVersion: v2
name: example
description: A StatefulSet to try Ballast on
version: 0.1.0
